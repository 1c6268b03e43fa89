function(troupe_warnings target)
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANGUAGE:C,CXX>:-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion>)
  set_target_properties(${target} PROPERTIES COMPILE_WARNING_AS_ERROR ${TROUPE_WARNINGS_AS_ERRORS} CXX_EXTENSIONS OFF)
endfunction()

# Compiles the sources in each directory as one file. Most of a compiler's time goes to headers and templates that they
# share. So two sources in a directory must not define the same private name. A source with options of its own stays apart.
# Further arguments, such as "text+graphs", join directories in the same way; "." is the target's own.
function(troupe_unity_build target)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH directory)
    if(NOT directory)
      set(directory .)
    endif()
    foreach(joined IN LISTS ARGN)
      string(REPLACE + ";" members ${joined})
      if(directory IN_LIST members)
        set(directory ${joined})
      endif()
    endforeach()
    # Clang's analyzer looks into the included sources only if the file has this in its name.
    string(MAKE_C_IDENTIFIER "UnifiedSource_${directory}" group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  # GCC takes an included source for a header, and would warn of private types in its classes.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${TROUPE_UNITY_BUILD} UNITY_BUILD_MODE GROUP
    UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
endfunction()

# Sets a target's level of optimization in a release build. A host that names no build type gets a fast library too.
function(troupe_optimize target level)
  set(options -O${level} -ftree-vectorize)
  # GCC still inlines what is small or declared inline, and compiles a fifth sooner.
  if(level EQUAL 2 AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    list(APPEND options -fno-inline-functions)
  endif()
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    target_compile_options(${target} PRIVATE ${options} -DNDEBUG)
  else()
    target_compile_options(${target} PRIVATE "$<$<CONFIG:Release>:${options}>")
  endif()
endfunction()

# One folder of the library: troupe_folder(NAME OPTIMIZE LEVEL [SOURCES ... | EXCEPT ...] [JOINS ...] USES ...)
# The level is 3 for arithmetic, 2 for what else runs in each step, and 1 for set-up, which then compiles sooner.
# Without SOURCES, it has every .cpp file below the current folder.
function(troupe_folder name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "OPTIMIZE" "SOURCES;EXCEPT;JOINS;USES")
  if(NOT arg_SOURCES)
    file(GLOB_RECURSE arg_SOURCES RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cpp)
    list(REMOVE_ITEM arg_SOURCES ${arg_EXCEPT})
  endif()
  set(target troupe_${name})
  add_library(${target} OBJECT ${arg_SOURCES})
  target_link_libraries(${target} PUBLIC ${arg_USES})
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_compile_features(${target} PUBLIC cxx_std_20)
  # Without contraction, every vector width gives the same bits. The other two let loops with sqrt and
  # comparisons be vectorized, and change no result.
  target_compile_options(${target} PRIVATE -ffp-contract=off -fno-math-errno -fno-trapping-math)
  # Otherwise Clang 19 leaves out constructors that only a TROUPE_VECTORIZED function calls.
  target_compile_options(${target} PRIVATE "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -mno-constructor-aliases>")
  troupe_optimize(${target} ${arg_OPTIMIZE})
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  troupe_warnings(${target})
  troupe_unity_build(${target} ${arg_JOINS})
endfunction()

# A program that, like any host, sees only the public API.
function(troupe_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE troupe::troupe)
  troupe_warnings(${name})
endfunction()

# A module that the library loads on demand, and its objects as NAME_objects, which the tests link with.
function(troupe_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "COMPONENT" "SOURCES;USES")
  set(objects ${name}_objects)
  add_library(${objects} OBJECT ${arg_SOURCES})
  target_link_libraries(${objects} PUBLIC fmt::fmt ${arg_USES})
  target_include_directories(${objects} PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_compile_features(${objects} PUBLIC cxx_std_20)
  set_target_properties(${objects} PROPERTIES POSITION_INDEPENDENT_CODE ON CUDA_STANDARD 20
    CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
  troupe_warnings(${objects})

  add_library(${name} MODULE)
  target_link_libraries(${name} PRIVATE ${objects} troupe)
  target_link_options(${name} PRIVATE LINKER:--no-undefined)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME ${name}-${PROJECT_VERSION} INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${name} LIBRARY COMPONENT ${arg_COMPONENT} DESTINATION ${CMAKE_INSTALL_LIBDIR})
endfunction()
