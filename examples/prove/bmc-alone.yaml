# Each host is fenced through its BMC alone, which is dead when the host has no power.
- kind: Host
  name: h1
  fence: [{agent: fence_ipmilan, params: {ip: 192.0.2.11}}]
- kind: Host
  name: h2
  fence: [{agent: fence_ipmilan, params: {ip: 192.0.2.12}}]
- kind: Service
  name: db
  resources: [{name: server, process: {command: [/usr/local/bin/db]}}]
