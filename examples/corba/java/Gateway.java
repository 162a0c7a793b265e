// What both examples need: an ORB, and the gateway's Registration.

import java.util.Properties;
import org.omg.CORBA.ORB;
import org.omg.CORBA.SystemException;

final class Gateway {
  private Gateway() {}

  /** The JDK's ORB, unless -Dorg.omg.CORBA.ORBClass names another. */
  static ORB startOrb() {
    Properties settings = new Properties();
    // JacORB's default follows the locale, and damages text in lists and structs unless it is this.
    settings.setProperty("jacorb.native_char_codeset", "UTF8");
    // A hung gateway must not hang this program. The JDK's ORB has no such setting.
    settings.setProperty("jacorb.connection.client.pending_reply_timeout", "5000");
    return ORB.init(new String[0], settings);
  }

  static ODS.Registration find(ORB orb, String address) {
    try {
      // Not unchecked_narrow: the JDK's ORB learns from this call that it may send UTF-8.
      return ODS.RegistrationHelper.narrow(orb.string_to_object(address));
    } catch (SystemException error) {
      throw exit("no gateway at " + address + " (" + error + "): start `odsbus iiop`");
    }
  }

  static Error exit(String why) {
    System.err.println(why);
    System.exit(1);
    return new AssertionError();
  }
}
