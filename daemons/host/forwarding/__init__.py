"""The data path. `from_clients` puts clients' records in this host's stream. `from_network` takes
the records of every host's stream, this one's included, to subscriptions and RealPublishers."""
