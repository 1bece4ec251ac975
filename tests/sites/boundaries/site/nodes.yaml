- {certname: app1.example.com, role: app, facts: {dc: ams}}
- {certname: app2.example.com, role: app, facts: {dc: sfo}}
- {certname: app3.example.com, role: app}
- {certname: app-stg.example.com, role: app, environment: staging, facts: {dc: ams}}
- {certname: app-try.example.com, role: app, environment: feature_cache, facts: {dc: ams}}
- {certname: hub.example.com, role: hub, facts: {dc: ams, duty: hub}}
- {certname: hub-stg.example.com, role: hub, environment: staging, facts: {dc: ams, duty: trial}}
# Old, but it holds no copy and nobody holds a copy of its export.
- {certname: attic.example.com, role: attic, passes: [1], age_days: 5}
