// What both examples need: an ORB, and the gateway's Registration.
#pragma once

#include <chrono>
#include <cstdlib>
#include <iostream>

#include "ODS.hh"

constexpr std::chrono::milliseconds LEASE{3000};

// Takes the -ORB options out of the arguments.
inline CORBA::ORB_ptr start_orb(int& argc, char** argv) {
  const char* options[][2] = {
      {"nativeCharCodeSet", "UTF-8"},       // omniORB's default is Latin-1.
      {"clientCallTimeOutPeriod", "5000"},  // A hung gateway must not hang this program.
      {"traceLevel", "0"},
      {nullptr, nullptr},
  };
  return CORBA::ORB_init(argc, argv, "omniORB4", options);
}

inline ODS::Registration_ptr find_gateway(CORBA::ORB_ptr orb, const char* address) {
  try {
    CORBA::Object_var found = orb->string_to_object(address);
    ODS::Registration_ptr registration = ODS::Registration::_narrow(found);
    if (!CORBA::is_nil(registration)) return registration;
    std::cerr << address << " is not an ODS::Registration\n";
  } catch (const CORBA::SystemException& error) {
    std::cerr << "no gateway at " << address << " (" << error._name() << "): start `odsbus iiop`\n";
  }
  std::exit(1);
}
