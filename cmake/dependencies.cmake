# scripts/setup installs all of these on Debian and Ubuntu.
if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  message(FATAL_ERROR "Troupe runs on Linux, on x86-64 and arm64.")
endif()
# Older ones cannot compile the standard library's ranges, or cannot choose a vector width at run time.
if((CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12) OR
   (CMAKE_CXX_COMPILER_ID STREQUAL Clang AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 19))
  message(FATAL_ERROR "Troupe needs GCC 12 or Clang 19, or later. Name one in a new build folder, as in CXX=g++-12.")
endif()

list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})

find_package(Threads REQUIRED)
find_package(CAF REQUIRED)
find_package(cereal REQUIRED)
find_package(CSV REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy 1.0 CONFIG REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(PNG 1.6 REQUIRED)
find_package(tomlplusplus 3 REQUIRED)
find_package(JPEG REQUIRED)
find_package(Unistring REQUIRED)
find_package(xxHash REQUIRED)
find_package(ZLIB REQUIRED)
find_path(ASIO_INCLUDE_DIR asio/io_context.hpp REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)

# It computes in bf16, for which only x86-64 has its instructions.
if(TROUPE_WITH_ONEDNN AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  find_package(OneDNN)
  if(NOT OneDNN_FOUND)
    message(FATAL_ERROR "oneDNN was not found. Install it (libdnnl-dev on Debian and Ubuntu), or pass "
                        "-DTROUPE_WITH_ONEDNN=OFF to build without bf16 on the CPU.")
  endif()
endif()
