// Prints each kind of value that the gateway sends, by the id or the kind of its TypeCode.

import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.time.ZoneOffset;
import java.time.temporal.ChronoUnit;
import java.util.Arrays;
import java.util.StringJoiner;
import org.omg.CORBA.Any;
import org.omg.CORBA.TCKind;
import org.omg.CORBA.TypeCodePackage.BadKind;

final class Values {
  private Values() {}

  static String format(ODS.Attr[] attrs) {
    StringJoiner parts = new StringJoiner(", ", "{", "}");
    for (ODS.Attr attr : attrs) parts.add(attr.name + ": " + format(attr.value));
    return parts.toString();
  }

  static String format(Any value) {
    switch (value.type().kind().value()) {
      case TCKind._tk_null: return "null";
      case TCKind._tk_boolean: return String.valueOf(value.extract_boolean());
      case TCKind._tk_long: return String.valueOf(value.extract_long());
      case TCKind._tk_longlong: return String.valueOf(value.extract_longlong());
      case TCKind._tk_double: return String.valueOf(value.extract_double());
      case TCKind._tk_string: return value.extract_string();
      case TCKind._tk_wstring: return value.extract_wstring();
      case TCKind._tk_objref: return "Object";
      default: return formatNamed(value);
    }
  }

  private static String formatNamed(Any value) {
    StringJoiner parts = new StringJoiner(", ", "{", "}");
    switch (idOf(value)) {
      case "IDL:ODS/Text:1.0":
        return new String(ODS.TextHelper.extract(value), StandardCharsets.UTF_8);
      case "IDL:ODS/Bytes:1.0":
        return Arrays.toString(ODS.BytesHelper.extract(value));
      case "IDL:ODS/Time:1.0":
        ODS.Time time = ODS.TimeHelper.extract(value);
        Instant moment = Instant.EPOCH.plus(time.microseconds, ChronoUnit.MICROS);
        return moment.atOffset(ZoneOffset.ofTotalSeconds(time.utc_offset)).toString();
      case "IDL:ODS/List:1.0":
        return Arrays.toString(
            Arrays.stream(ODS.ListHelper.extract(value)).map(Values::format).toArray());
      case "IDL:ODS/AttrSeq:1.0":
        return format(ODS.AttrSeqHelper.extract(value));
      case "IDL:ODS/Dict:1.0":
        Any[] items = ODS.DictHelper.extract(value);
        for (int i = 0; i < items.length; i += 2) {
          parts.add(format(items[i]) + ": " + format(items[i + 1]));
        }
        return parts.toString();
      default:
        return "(a value of another IDL type)";
    }
  }

  private static String idOf(Any value) {
    try {
      return value.type().id();
    } catch (BadKind error) {
      return "";
    }
  }
}
