// A CORBA program on a Java ORB, driven by tests/corba/java_rig.py.
//
// It reads a request from each line, and answers with a line. Tabs separate the words. It prints
// values with the example's Values.java.

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import java.util.StringJoiner;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.omg.CORBA.Any;
import org.omg.CORBA.ORB;
import org.omg.CORBA.TCKind;
import org.omg.PortableServer.POA;
import org.omg.PortableServer.POAHelper;

public class Peer {
  private final ORB orb;
  private final Recorder display = new Recorder();
  private final Map<String, ODS.RealPublisher> publishers = new HashMap<>();
  private ODS.Registration gateway;
  private ODS.Owner owner;

  /** A new ORB, which has no connections yet. Each setting is NAME=VALUE. */
  Peer(String[] settings) {
    Properties properties = new Properties();
    for (String one : settings) properties.setProperty(one.split("=")[0], one.split("=")[1]);
    orb = ORB.init(new String[0], properties);
  }

  String answer(String[] words) throws Exception {
    switch (words[0]) {
      case "narrow":
        gateway = ODS.RegistrationHelper.narrow(orb.string_to_object(words[1]));
        return "ok";
      case "unchecked_narrow":
        gateway = ODS.RegistrationHelper.unchecked_narrow(orb.string_to_object(words[1]));
        return "ok";
      case "subscribe":
        POA root = POAHelper.narrow(orb.resolve_initial_references("RootPOA"));
        root.the_POAManager().activate();
        gateway.subscribe(display._this(orb), "FRA", words[1], new String[] {"*"}, 60000);
        return "ok";
      case "next":
        return String.valueOf(display.events.poll(15, TimeUnit.SECONDS));
      case "register":
        owner = gateway.register_owner(words[1], 60000);
        return "ok";
      case "create":
        publishers.put(words[1], owner.publisher("FRA", words[1]));
        publishers.get(words[1]).obj_created(new ODS.Attr[0]);
        return "ok";
      case "set_string":
        publishers.get(words[1]).set_string(words[2], words[3]);
        return "ok";
      case "set_any":
        publishers.get(words[1]).set_any(words[2], any(words[3], words[4]));
        return "ok";
      case "send_back":
        publishers.get(words[1]).set_attributes(display.last);
        return "ok";
      case "publish":
        ODS.SubjectHelper.narrow(gateway.reference_for(words[1])).publish(any("string", words[2]));
        return "ok";
      case "publish_to":
        ODS.SubjectHelper.narrow(orb.string_to_object(words[1])).publish(any("string", words[2]));
        return "ok";
      default:
        throw new IllegalArgumentException(words[0]);
    }
  }

  private Any any(String type, String text) {
    Any any = orb.create_any();
    Kinds.Reading reading = new Kinds.Reading();
    reading.note(text);
    switch (type) {
      case "string": any.insert_string(text); break;
      case "wstring": any.insert_wstring(text); break;
      case "enum": Kinds.LightHelper.insert(any, Kinds.Light.amber); break;
      case "struct": Kinds.StandHelper.insert(any, new Kinds.Stand(text, 7)); break;
      case "reference": any.insert_Object(orb.string_to_object(text)); break;
      case "union": Kinds.ReadingHelper.insert(any, reading); break;
      default: throw new IllegalArgumentException(type);
    }
    return any;
  }

  private class Recorder extends ODS.SubscriberPOA {
    final BlockingQueue<String> events = new LinkedBlockingQueue<>();
    volatile ODS.Attr[] last;

    public void created(String tag, ODS.Attr[] attrs, boolean isStale) {
      note(isStale ? "created stale" : "created", tag, attrs);
    }

    public void changed(String tag, ODS.Attr[] attrs) { note("changed", tag, attrs); }
    public void live(String tag, ODS.Attr[] attrs) { note("live", tag, attrs); }
    public void stale(String tag, String reason) { events.add("stale\t" + tag + "\t" + reason); }
    public void deleted(String tag, String reason) { events.add("deleted\t" + tag); }
    public void gap(String reason) { events.add("gap"); }
    public void synced(String[] missing) { events.add("synced"); }
    public void heartbeat() {}

    private void note(String event, String tag, ODS.Attr[] attrs) {
      StringJoiner words = new StringJoiner("\t").add(event).add(tag);
      for (ODS.Attr attr : attrs) words.add(attr.name).add(text(attr.value));
      last = attrs;
      events.add(words.toString());
    }

    private String text(Any value) {
      if (value.type().kind() == TCKind.tk_objref) {
        return orb.object_to_string(value.extract_Object());
      }
      boolean isStand = value.type().equivalent(Kinds.StandHelper.type());
      return isStand ? Kinds.StandHelper.extract(value).name : Values.format(value);
    }
  }

  public static void main(String[] arguments) throws Exception {
    BufferedReader in = new BufferedReader(new InputStreamReader(System.in, "UTF-8"));
    PrintStream out = new PrintStream(System.out, true, "UTF-8");
    System.setOut(System.err); // An ORB's log must not look like an answer.
    Peer peer = null;
    for (String line; (line = in.readLine()) != null; ) {
      String[] words = line.split("\t", -1);
      try {
        if (words[0].equals("orb")) peer = new Peer(Arrays.copyOfRange(words, 1, words.length));
        out.println(words[0].equals("orb") ? "ok" : peer.answer(words));
      } catch (ODS.BadArgument error) {
        out.println("BadArgument\t" + error.reason);
      } catch (Exception error) {
        error.printStackTrace();
        out.println(error.getClass().getSimpleName());
      }
    }
    System.exit(0);
  }
}
