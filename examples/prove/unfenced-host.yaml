# h2 has no fence method. That shows only after a failover has put the database there.
- kind: Host
  name: h1
  fence: [{agent: fence_apc, params: {ip: 192.0.2.21, plug: 1}}]
- kind: Host
  name: h2
- kind: Service
  name: db
  placement: {hosts: [h1, h2]}
  resources: [{name: server, process: {command: [/usr/local/bin/db]}}]
