# The BMCs and the PDU are on different switches.
- kind: Host
  name: h1
  fence:
    - {agent: fence_ipmilan, params: {ip: 192.0.2.11}, location: {switch: s1}}
    - {agent: fence_apc, params: {ip: 192.0.2.21, plug: 1}, location: {switch: s2}}
- kind: Host
  name: h2
  fence:
    - {agent: fence_ipmilan, params: {ip: 192.0.2.12}, location: {switch: s1}}
    - {agent: fence_apc, params: {ip: 192.0.2.21, plug: 2}, location: {switch: s2}}
- kind: Service
  name: db
  survive: [host, crash+fence]
  resources: [{name: server, process: {command: [/usr/local/bin/db]}}]
