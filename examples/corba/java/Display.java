// A display in Java. It prints what happens to the objects, and says when it may be wrong.
//
//   java -cp build/java Display corbaloc::1.2@127.0.0.1:7501/ODS FRA 'FDS.>'

import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.OutputStreamWriter;
import java.io.PrintWriter;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.omg.CORBA.ORB;
import org.omg.CORBA.SystemException;
import org.omg.CORBA.UserException;
import org.omg.PortableServer.POAHelper;

public final class Display extends ODS.SubscriberPOA {
  // Half the bus's lease: whatever fails, no value that is shown as live is older than the bus's.
  private static final int LEASE_MS = 1500;

  private final Semaphore heartbeats = new Semaphore(0);
  private final PrintWriter out =
      new PrintWriter(
          new OutputStreamWriter(new FileOutputStream(FileDescriptor.out), StandardCharsets.UTF_8),
          true);

  public void created(String tag, ODS.Attr[] attrs, boolean isStale) {
    say((isStale ? "created stale " : "created ") + tag + " " + Values.format(attrs));
  }

  public void changed(String tag, ODS.Attr[] attrs) {
    say("changed " + tag + " " + Values.format(attrs));
  }

  public void live(String tag, ODS.Attr[] attrs) {
    say("live " + tag + " " + Values.format(attrs));
  }

  public void stale(String tag, String reason) {
    say("stale " + tag + ": " + reason);
  }

  public void deleted(String tag, String reason) {
    say("deleted " + tag + ": " + reason);
  }

  public void gap(String reason) {
    say("gap: " + reason);
  }

  public void synced(String[] missing) {
    say(missing.length == 0 ? "synced" : "synced, but for " + String.join(" ", missing));
  }

  public void heartbeat() {
    heartbeats.release();
  }

  // A display that keeps state must apply each call under one lock like this.
  private synchronized void say(String line) {
    out.println(line);
  }

  /** Returns whether one came within so many leases. */
  private boolean awaitHeartbeat(int leases) throws InterruptedException {
    heartbeats.drainPermits();
    return heartbeats.tryAcquire(leases * LEASE_MS, TimeUnit.MILLISECONDS);
  }

  public static void main(String[] arguments) throws UserException, InterruptedException {
    if (arguments.length != 3) throw Gateway.exit("usage: Display GATEWAY DOMAIN TAGS");
    ORB orb = Gateway.startOrb();
    ODS.Registration gateway = Gateway.find(orb, arguments[0]);
    POAHelper.narrow(orb.resolve_initial_references("RootPOA")).the_POAManager().activate();
    Display display = new Display();
    ODS.Subscriber callback = display._this(orb);

    while (true) {
      try {
        gateway.subscribe(callback, arguments[1], arguments[2], new String[] {"*"}, LEASE_MS);
      } catch (ODS.BadArgument error) {
        throw Gateway.exit(error.reason);
      } catch (ODS.Refused | SystemException error) {
        System.err.println("cannot subscribe (" + error + "); trying on");
      }
      // A restarted gateway calls by itself. After a long silence it may have dropped us, though.
      do {
        while (display.awaitHeartbeat(1)) continue;
        display.say("NO GATEWAY: everything is stale");
      } while (display.awaitHeartbeat(10));
    }
  }
}
