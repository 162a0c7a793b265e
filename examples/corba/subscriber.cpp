// A display in C++. It prints what happens to the objects, and says when it may be wrong.
//
//   build/subscriber corbaloc::1.2@127.0.0.1:7501/ODS FRA 'FDS.>' -ORBendPoint giop:tcp:127.0.0.1:

#include <condition_variable>
#include <mutex>

#include "gateway.hpp"
#include "print.hpp"

// Half the bus's lease: whatever fails, no value that is shown as live is older than the bus's.
constexpr std::chrono::milliseconds DISPLAY_LEASE{1500};

class Display : public POA_ODS::Subscriber {
 public:
  explicit Display(CORBA::ORB_ptr orb) : orb_(orb) {}

  void created(const char* tag, const ODS::AttrSeq& attrs, CORBA::Boolean is_stale) override {
    show(is_stale ? "created stale" : "created", tag, attrs);
  }
  void changed(const char* tag, const ODS::AttrSeq& attrs) override { show("changed", tag, attrs); }
  void live(const char* tag, const ODS::AttrSeq& attrs) override { show("live", tag, attrs); }
  void stale(const char* tag, const char* reason) override { say("stale ", tag, ": ", reason); }
  void deleted(const char* tag, const char* reason) override { say("deleted ", tag, ": ", reason); }
  void gap(const char* reason) override { say("gap: ", reason); }

  void synced(const ODS::HostSeq& missing) override {
    std::string hosts;
    for (CORBA::ULong i = 0; i < missing.length(); ++i) hosts.append(" ").append(missing[i]);
    say(hosts.empty() ? "synced" : "synced, but for", hosts);
  }

  void heartbeat() override {
    std::lock_guard lock(mutex_);
    ++heartbeats_;
    heard_.notify_all();
  }

  // Returns whether one came within so many leases.
  bool await_heartbeat(int leases) {
    std::unique_lock lock(mutex_);
    const auto before = heartbeats_;
    return heard_.wait_for(lock, leases * DISPLAY_LEASE, [&] { return heartbeats_ != before; });
  }

  template <typename... Words>
  void say(const Words&... words) {
    std::lock_guard lock(mutex_);
    (std::cout << ... << words) << std::endl;
  }

 private:
  void show(const char* event, const char* tag, const ODS::AttrSeq& attrs) {
    std::lock_guard lock(mutex_);
    std::cout << event << ' ' << tag << ' ';
    print(orb_, attrs);
    std::cout << std::endl;
  }

  CORBA::ORB_ptr orb_;
  std::mutex mutex_;
  std::condition_variable heard_;
  unsigned long heartbeats_ = 0;
};

int main(int argc, char** argv) {
  CORBA::ORB_var orb = start_orb(argc, argv);
  if (argc != 4) {
    std::cerr << "usage: subscriber GATEWAY DOMAIN TAGS\n";
    return 2;
  }
  ODS::Registration_var gateway = find_gateway(orb, argv[1]);
  CORBA::Object_var root = orb->resolve_initial_references("RootPOA");
  PortableServer::POA_var adapter = PortableServer::POA::_narrow(root);
  PortableServer::POAManager_var(adapter->the_POAManager())->activate();

  Display& display = *new Display(orb);
  ODS::Subscriber_var callback = display._this();
  ODS::AttrNameSeq all;
  all.length(1);
  all[0] = "*";

  for (;;) {
    try {
      gateway->subscribe(callback, argv[2], argv[3], all, DISPLAY_LEASE.count());
    } catch (const ODS::BadArgument& error) {
      std::cerr << error.reason << '\n';
      return 2;
    } catch (const CORBA::Exception& error) {
      std::cerr << "cannot subscribe (" << error._name() << "); trying on\n";
    }
    // A restarted gateway calls by itself. After a long silence it may have dropped us, though.
    do {
      while (display.await_heartbeat(1)) continue;
      display.say("NO GATEWAY: everything is stale");
    } while (display.await_heartbeat(10));
  }
}
