version: 5
defaults: {datadir: hieradata, data_hash: yaml_data}
hierarchy:
  - name: host, then role
    paths: ["hosts/%{trusted.certname}.yaml", "role/%{::role}.yaml"]
