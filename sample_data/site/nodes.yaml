- {certname: hostname1.example.com, role: daemon_ab, facts: {hostgroup: mysystem/cluster1, rack: RA, address: 192.0.2.1}}
- {certname: hostname2.example.com, role: daemon_ab, facts: {hostgroup: mysystem/cluster1, rack: RB, address: 192.0.2.2}}
- {certname: hostname3.example.com, role: daemon_ab, facts: {hostgroup: mysystem/cluster1, rack: RC, address: 192.0.2.3}}
- {certname: only-a.example.com, role: daemon_a, facts: {hostgroup: mysystem/cluster1, rack: RD, address: 192.0.2.4}}
- {certname: web1.example.com, role: web, facts: {hostgroup: shop, pool: shop, address: 192.0.2.11}}
- {certname: web2.example.com, role: web, facts: {hostgroup: shop, pool: shop, address: 192.0.2.12}}
# The pool's name is mistyped, so this server gets no traffic.
- {certname: web3.example.com, role: web, facts: {hostgroup: shop, pool: shpo, address: 192.0.2.13}}
- {certname: web-stg.example.com, role: web, environment: staging, facts: {hostgroup: shop, pool: shop, address: 198.51.100.11}}
- {certname: lb.example.com, role: balancer, facts: {hostgroup: shop, address: 192.0.2.10}}
