"""Pulls the rows of a query with pypuppetdb, as a script would before it analysed them."""

import sys
from urllib.parse import urlsplit

import pypuppetdb

url = urlsplit(sys.argv[1])
puppetdb = pypuppetdb.connect(host=url.hostname, port=url.port, timeout=3600)
print(len(list(puppetdb.pql(sys.argv[2]))))
