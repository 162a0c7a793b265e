// Writes each kind of value that the gateway sends.
#pragma once

#include <iomanip>
#include <iostream>
#include <string>

#include "ODS.hh"

inline void print(CORBA::ORB_ptr orb, const CORBA::Any& value);

inline void print(CORBA::ORB_ptr orb, const ODS::AttrSeq& attrs) {
  std::cout << '{';
  for (CORBA::ULong i = 0; i < attrs.length(); ++i) {
    std::cout << (i ? ", " : "") << attrs[i].name << ": ";
    print(orb, attrs[i].value);
  }
  std::cout << '}';
}

template <typename Anys>
void print_items(CORBA::ORB_ptr orb, const char* type, const Anys& items) {
  std::cout << type << '[';
  for (CORBA::ULong i = 0; i < items.length(); ++i) {
    std::cout << (i ? ", " : "");
    print(orb, items[i]);
  }
  std::cout << ']';
}

template <typename Octets>
void print_hex(const char* type, const Octets& octets) {
  std::cout << type << '(' << std::hex << std::setfill('0');
  for (CORBA::ULong i = 0; i < octets.length(); ++i) std::cout << std::setw(2) << int(octets[i]);
  std::cout << std::dec << ')';
}

inline void print(CORBA::ORB_ptr orb, const CORBA::Any& value) {
  // Extraction looks through a typedef, so only the id tells Text from Bytes, or Dict from List.
  CORBA::TypeCode_var type = value.type();
  const std::string id = type->kind() == CORBA::tk_alias ? type->id() : "";
  CORBA::Object_var object;

  if (type->kind() == CORBA::tk_null) {
    std::cout << "null";
  } else if (CORBA::Boolean flag; value >>= CORBA::Any::to_boolean(flag)) {
    std::cout << (flag ? "true" : "false");
  } else if (CORBA::Long number; value >>= number) {
    std::cout << number;
  } else if (CORBA::LongLong wide; value >>= wide) {
    std::cout << wide;
  } else if (CORBA::Double real; value >>= real) {
    std::cout << std::setprecision(15) << real;
  } else if (const char* text; value >>= text) {
    std::cout << std::quoted(text);
  } else if (const ODS::Time* time; value >>= time) {
    std::cout << "Time(" << time->microseconds << ", " << time->utc_offset << ')';
  } else if (const ODS::AttrSeq* attrs; value >>= attrs) {
    print(orb, *attrs);
  } else if (const ODS::Text* utf8; id == ODS::_tc_Text->id() && (value >>= utf8)) {
    print_hex("Text", *utf8);
  } else if (const ODS::Bytes* bytes; value >>= bytes) {
    print_hex("Bytes", *bytes);
  } else if (const ODS::Dict* dict; id == ODS::_tc_Dict->id() && (value >>= dict)) {
    print_items(orb, "Dict", *dict);
  } else if (const ODS::List* list; value >>= list) {
    print_items(orb, "", *list);
  } else if (value >>= CORBA::Any::to_object(object.out())) {
    std::cout << CORBA::String_var(orb->object_to_string(object));
  } else {
    std::cout << "(a type that this program does not know)";
  }
}
