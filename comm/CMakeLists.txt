troupe_folder(comm
  SOURCES channel.cpp codec.cpp link.cpp membership.cpp network.cpp signs.cpp socket.cpp switchboard.cpp tls.cpp
  USES troupe_core OpenSSL::SSL)
