"""Programs on the two Java ORBs: the one in the JDK 8, and JacORB."""

import importlib.resources
import os
import subprocess
from pathlib import Path

from tests import needs

HERE = Path(__file__).with_name("java")
EXAMPLE = Path(__file__).parents[2] / "examples/corba/java"
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
# The hard case: JacORB's native code set follows this, and is then Latin-1.
NO_UTF8_LOCALE = "-Dfile.encoding=ANSI_X3.4-1968"
OPTIONS = {
    "jdk": [
        "-Dcom.sun.CORBA.ORBServerHost=127.0.0.1",
        "-Dcom.sun.CORBA.INTERNAL USE ONLY: listen on all interfaces=",
    ],
    "jacorb": [
        "-Dorg.omg.CORBA.ORBClass=org.jacorb.orb.ORB",
        "-Dorg.omg.CORBA.ORBSingletonClass=org.jacorb.orb.ORBSingleton",
        "-DOAIAddr=127.0.0.1",
        "-Djacorb.retries=0",
        f"-Dlogback.configurationFile={HERE / 'logback.xml'}",
    ],
}


def named_by(variable, what):
    needs.programs("make")  # Which also leaves these tests to `make test`.
    path = os.environ.get(variable)
    if not path or not Path(path).exists():
        needs.unavailable(f"needs {what}, named by {variable}")
    return Path(path)


class Jdk:
    """Builds the example and Peer.java, and gives the commands that run them."""

    def __init__(self, folder):
        self._home, self._classes = named_by("ODSBUS_TEST_JDK", "the folder of a JDK 8"), folder
        idl = importlib.resources.files("odsbus.idl") / "ODS.idl"
        self._run("make", "-C", EXAMPLE, f"OUT={folder}", f"IDL={idl}", f"JAVA_HOME={self._home}")
        self._run(self._home / "bin/idlj", "-fall", "-td", folder, HERE / "Kinds.idl")
        self._run(self._home / "bin/javac", "-cp", folder, "-d", folder, HERE / "Peer.java")

    def command(self, orb, main, *arguments):
        path = [self._classes]
        if orb == "jacorb":
            path.append(named_by("ODSBUS_TEST_JACORB", "a jar with JacORB 3.9 and what it uses"))
        options = [*QUICK_START, NO_UTF8_LOCALE, *OPTIONS[orb]]
        classes = os.pathsep.join(map(str, path))
        return [self._home / "bin/java", *options, "-cp", classes, main, *arguments]

    def _run(self, *command):
        env = os.environ | {"JAVA_TOOL_OPTIONS": " ".join(QUICK_START)}
        done = subprocess.run(command, capture_output=True, text=True, env=env)
        assert done.returncode == 0, done.stdout + done.stderr


class JavaProgram:
    """Drives Peer.java."""

    def __init__(self, process):
        self.process = process

    def ask(self, *words):
        """The words of the answer. An exception comes back as its name, and any reason."""
        self.process.tell("\t".join(map(str, words)))
        return self.process.line().split("\t")

    def call(self, *words):
        assert (answer := self.ask(*words)) == ["ok"], (answer, self.process.stderr)

    def join(self, address, *settings, how="narrow"):
        """With a new ORB. It then owns the object JAVA."""
        self.call("orb", *settings)
        self.call(how, address)
        self.call("register", "Łódź-東京")
        self.call("create", "JAVA")

    def until(self, kind):
        """Its display's calls up to the first of that kind, which is the last."""
        seen = [self.ask("next")]
        while seen[-1][0] != kind:
            assert seen[-1] != ["null"], seen
            seen.append(self.ask("next"))
        return seen
