// A backend in C++. It owns a flight with an attribute of every type, and takes each line of its
// input as the new CTD. Stop or kill it, and every display shows the flight as stale.
//
//   build/publisher corbaloc::1.2@127.0.0.1:7501/ODS

#include <poll.h>
#include <unistd.h>

#include <string>
#include <thread>

#include "gateway.hpp"

template <typename Value>
CORBA::Any any_of(const Value& value) {
  CORBA::Any any;
  any <<= value;
  return any;
}

void add(ODS::AttrSeq& attrs, const char* name, const CORBA::Any& value) {
  const CORBA::ULong last = attrs.length();
  attrs.length(last + 1);
  attrs[last].name = name;
  attrs[last].value = value;
}

template <typename Octets>
Octets octets_of(const std::string& bytes) {
  Octets octets;
  octets.length(bytes.size());
  for (CORBA::ULong i = 0; i < octets.length(); ++i) octets[i] = bytes[i];
  return octets;
}

// The values that have no setter of their own.
ODS::AttrSeq compound_attributes() {
  using namespace std::string_literals;
  ODS::List route;
  route.length(2);
  route[0] <<= "ANEKI";
  route[1] <<= CORBA::Long(350);
  ODS::AttrSeq wind;
  add(wind, "dir", any_of(CORBA::Long(250)));
  add(wind, "böen", any_of(CORBA::Double(18.5)));

  ODS::AttrSeq attrs;
  add(attrs, "stand", CORBA::Any());
  add(attrs, "plan_id", any_of(CORBA::LongLong(1) << 40));
  add(attrs, "off_block", any_of(ODS::Time{916227000000000, 3600}));
  add(attrs, "mode_s", any_of(octets_of<ODS::Bytes>("\x3c\x00\xff"s)));
  add(attrs, "telex", any_of(octets_of<ODS::Text>("ZCZC\0Ü"s)));
  add(attrs, "route", any_of(route));
  add(attrs, "wind", any_of(wind));
  return attrs;
}

class Flight {
 public:
  explicit Flight(ODS::Registration_ptr gateway) : gateway_(gateway) {}

  void set_ctd(const std::string& ctd) {
    ctd_ = ctd;
    until_done([&] { publisher_->set_string("CTD", ctd_.c_str()); });
  }

  void alive() {
    until_done([&] { owner_->alive(); });
  }

 private:
  void create() {
    owner_ = gateway_->register_owner("fdps-cpp", LEASE.count());
    publisher_ = owner_->publisher("FRA", "FDS.LH224");
    publisher_->obj_created(compound_attributes());
    publisher_->set_long("level", 350);
    publisher_->set_float("mach", 0.75f);
    publisher_->set_double("latitude", 50.0333);
    publisher_->set_boolean("de_icing", true);
    publisher_->set_object("gateway", gateway_);
    publisher_->set_any("destination", any_of("Zürich ✈ 東京"));
    publisher_->set_string("CTD", ctd_.c_str());
  }

  // A restarted gateway still has the flight, so repeating the call is all that it takes.
  template <typename Call>
  void until_done(Call call) {
    for (;;) {
      try {
        if (!created_) create();
        created_ = true;
        return call();
      } catch (const CORBA::OBJECT_NOT_EXIST&) {
        created_ = false;  // We were silent for so long that the gateway has dropped us.
      } catch (const CORBA::TRANSIENT&) {
      } catch (const CORBA::COMM_FAILURE&) {
      } catch (const CORBA::TIMEOUT&) {
      }
      std::this_thread::sleep_for(LEASE / 15);
    }
  }

  ODS::Registration_var gateway_;
  ODS::Owner_var owner_;
  ODS::RealPublisher_var publisher_;
  std::string ctd_ = "12:30";
  bool created_ = false;
};

// The loop that does the work also says that it is alive, so a hang shows.
void follow_input(Flight& flight) {
  pollfd input{STDIN_FILENO, POLLIN, 0};
  std::string line;
  for (char next;;) {
    flight.alive();
    if (poll(&input, 1, LEASE.count() / 3) == 0) continue;
    if (read(STDIN_FILENO, &next, 1) != 1) return;
    if (next != '\n') {
      line += next;
    } else {
      flight.set_ctd(line);
      line.clear();
    }
  }
}

int main(int argc, char** argv) {
  CORBA::ORB_var orb = start_orb(argc, argv);
  if (argc != 2) {
    std::cerr << "usage: publisher GATEWAY\n";
    return 2;
  }
  try {
    Flight flight(find_gateway(orb, argv[1]));
    follow_input(flight);
    return 0;
  } catch (const ODS::NotOwner& error) {
    std::cerr << error.reason << '\n';
  } catch (const ODS::Refused& error) {
    std::cerr << error.reason << '\n';
  } catch (const CORBA::Exception& error) {
    std::cerr << error._name() << '\n';
  }
  return 1;
}
