# The dead BMC is given up in time.
- kind: Host
  name: h1
  fence:
    - {agent: fence_ipmilan, params: {ip: 192.0.2.11}, timeout: 10s}
    - {agent: fence_apc, params: {ip: 192.0.2.21, plug: 1}}
- kind: Host
  name: h2
  fence:
    - {agent: fence_ipmilan, params: {ip: 192.0.2.12}, timeout: 10s}
    - {agent: fence_apc, params: {ip: 192.0.2.21, plug: 2}}
- kind: Service
  name: db
  max_downtime: 25s
  resources: [{name: server, process: {command: [/usr/local/bin/db]}}]
