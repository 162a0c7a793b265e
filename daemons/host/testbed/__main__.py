import sys

from odsbus.daemons.host.testbed.control import main

main(int(sys.argv[1]))
