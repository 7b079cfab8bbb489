# A database that will not stop holds up its own failover, as nothing may fence its host for that.
- kind: Host
  name: h1
  fence: [{agent: fence_apc, params: {ip: 192.0.2.21, plug: 1}}]
- kind: Host
  name: h2
  fence: [{agent: fence_apc, params: {ip: 192.0.2.21, plug: 2}}]
- kind: Service
  name: db
  survive: [host, stop]
  resources: [{name: server, process: {command: [/usr/local/bin/db]}}]
