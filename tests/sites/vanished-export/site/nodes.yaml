- {certname: web1.example.com, passes: [1, 2], facts: {port: 80}}
- {certname: web2.example.com, passes: [1, 2], facts: {port: 80}}
- {certname: web3.example.com, facts: {port: 80}}
- {certname: lb.example.com, passes: [1, 2]}
# After the balancer's last run, web1 changes its export and web2 drops its own.
- {certname: web1.example.com, passes: [3], facts: {port: 8080}}
- {certname: web2.example.com, passes: [3]}
