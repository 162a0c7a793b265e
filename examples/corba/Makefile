# Needs Debian's g++, libomniorb4-dev, omniidl and pkg-config.
IDL ?= $(shell odsbus idl)
OUT ?= build
# The ORB's own omniidl: the one in a Python environment is for another release of omniORB.
OMNIIDL ?= $(shell pkg-config --variable=prefix omniORB4)/bin/omniidl
CXXFLAGS ?= -std=c++17 -Wall
ORB_FLAGS := $(shell pkg-config --cflags omniDynamic4)
ORB_LIBS := $(shell pkg-config --libs omniDynamic4)

all: $(OUT)/publisher $(OUT)/subscriber

$(OUT)/publisher $(OUT)/subscriber: %: %.o $(OUT)/stubs.o
	$(CXX) -o $@ $^ $(ORB_LIBS) -pthread

$(OUT)/%.o: %.cpp gateway.hpp $(OUT)/ODS.hh
	$(CXX) $(CXXFLAGS) $(ORB_FLAGS) -I$(OUT) -c -o $@ $<

$(OUT)/subscriber.o: print.hpp

$(OUT)/stubs.o: $(OUT)/ODS.hh
	$(CXX) $(ORB_FLAGS) -I$(OUT) -c -o $@ -include ODSSK.cc $(OUT)/ODSDynSK.cc

# -Wba adds what puts the IDL's types into an any.
$(OUT)/ODS.hh: $(IDL)
	mkdir -p $(OUT)
	$(OMNIIDL) -bcxx -Wba -C$(OUT) $(IDL)
