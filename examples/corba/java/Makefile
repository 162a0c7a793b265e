# Needs a JDK 8, the last with an ORB and idlj. The classes also run on JacORB.
IDL ?= $(shell odsbus idl)
OUT ?= build/java
JDK_BIN = $(if $(JAVA_HOME),$(JAVA_HOME)/bin/)

$(OUT)/Display.class: $(wildcard *.java) $(IDL)
	mkdir -p $(OUT)
	$(JDK_BIN)idlj -fall -td $(OUT) $(IDL)
	$(JDK_BIN)javac -encoding UTF-8 -XDignore.symbol.file -nowarn -sourcepath $(OUT) -d $(OUT) *.java
