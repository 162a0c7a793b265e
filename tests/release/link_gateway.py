"""The gateway of the datalink's sample, as it was configured when that was made."""

from tests.link.rig import Gateway
from tests.release.samples import FOREVER_S

DICTIONARY = '[[link.dictionaries]]\nname = "notam"\nfile = "notam.dictionary"\n'


def sample_gateway(host):
    """Not yet started."""
    return Gateway(host, more=DICTIONARY, forget_s=FOREVER_S, unreachable_s=FOREVER_S)
