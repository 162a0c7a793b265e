// A backend in Java. It owns a flight, and takes each line of its input as the new remark. Stop or
// kill it, and every display shows the flight as stale.
//
//   java -cp build/java Publisher corbaloc::1.2@127.0.0.1:7501/ODS

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.TimeUnit;
import org.omg.CORBA.Any;
import org.omg.CORBA.COMM_FAILURE;
import org.omg.CORBA.OBJECT_NOT_EXIST;
import org.omg.CORBA.ORB;
import org.omg.CORBA.TIMEOUT;
import org.omg.CORBA.TRANSIENT;
import org.omg.CORBA.UserException;

public final class Publisher {
  private static final int LEASE_MS = 3000;

  private interface Call {
    void run() throws UserException;
  }

  private final ORB orb = Gateway.startOrb();
  private final ODS.Registration gateway;
  private ODS.Owner owner;
  private ODS.RealPublisher flight; // Null until the flight is created.
  private String remark = "";

  private Publisher(String address) {
    gateway = Gateway.find(orb, address);
  }

  private ODS.Attr text(String name, String value) {
    Any any = orb.create_any();
    any.insert_string(value);
    return new ODS.Attr(name, any);
  }

  private void create() throws UserException {
    owner = gateway.register_owner("fdps-java", LEASE_MS);
    ODS.RealPublisher publisher = owner.publisher("FRA", "FDS.LO79");
    publisher.obj_created(new ODS.Attr[] {text("route", "Łódź - 東京"), text("remark", remark)});
    flight = publisher;
  }

  // A restarted gateway still has the flight, so repeating the call is all that it takes.
  private void untilDone(Call call) throws UserException, InterruptedException {
    while (true) {
      try {
        if (flight == null) create();
        call.run();
        return;
      } catch (OBJECT_NOT_EXIST error) {
        flight = null; // We were silent for so long that the gateway has dropped us.
      } catch (TRANSIENT | COMM_FAILURE | TIMEOUT error) {
        Thread.sleep(LEASE_MS / 15);
      }
    }
  }

  // The loop that does the work also says that it is alive, so a hang shows.
  private void follow(BlockingQueue<String> lines) throws UserException, InterruptedException {
    while (true) {
      untilDone(() -> owner.alive());
      String line = lines.poll(LEASE_MS / 3, TimeUnit.MILLISECONDS);
      if (line != null) {
        remark = line;
        untilDone(() -> flight.set_string("remark", remark));
      }
    }
  }

  private static void readInput(BlockingQueue<String> lines) {
    BufferedReader input =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    try {
      for (String line; (line = input.readLine()) != null; ) lines.put(line);
    } catch (Exception error) {
      throw Gateway.exit("cannot read the input: " + error);
    }
  }

  public static void main(String[] arguments) throws InterruptedException {
    if (arguments.length != 1) throw Gateway.exit("usage: Publisher GATEWAY");
    BlockingQueue<String> lines = new SynchronousQueue<>();
    new Thread(() -> readInput(lines)).start();
    try {
      new Publisher(arguments[0]).follow(lines);
    } catch (ODS.BadArgument error) {
      throw Gateway.exit(error.reason);
    } catch (ODS.NotOwner error) {
      throw Gateway.exit(error.reason);
    } catch (ODS.Refused error) {
      throw Gateway.exit(error.reason);
    } catch (UserException | RuntimeException error) {
      throw Gateway.exit(error.toString());
    }
  }
}
