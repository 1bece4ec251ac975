- certname: app1.east.example.com
  facts:
    networking:
      domain: east.example.com
      fqdn: app1.east.example.com
      hostname: app1
      ip: 10.0.0.11
    zone: east
- certname: app2.east.example.com
  facts:
    networking:
      domain: east.example.com
      fqdn: app2.east.example.com
      hostname: app2
      ip: 10.0.0.12
    zone: east
- certname: app3.west.example.com
  facts:
    networking:
      domain: west.example.com
      fqdn: app3.west.example.com
      hostname: app3
      ip: 10.0.0.13
    zone: west
- certname: edge.east.example.com
  facts:
    networking:
      domain: east.example.com
      fqdn: edge.east.example.com
      hostname: edge
      ip: 10.0.0.14
    zone: east
- certname: edge.west.example.com
  facts:
    networking:
      domain: west.example.com
      fqdn: edge.west.example.com
      hostname: edge
      ip: 10.0.0.15
    zone: west
- certname: ops.east.example.com
  facts:
    networking:
      domain: east.example.com
      fqdn: ops.east.example.com
      hostname: ops
      ip: 10.0.0.16
    zone: east
