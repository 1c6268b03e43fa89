troupe_folder(comm
  SOURCES channel.cpp codec.cpp link.cpp membership.cpp signs.cpp socket.cpp switchboard.cpp tls.cpp transport.cpp
  USES troupe_core OpenSSL::SSL)
