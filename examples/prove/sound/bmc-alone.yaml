# A PDU answers when the BMC cannot.
- kind: Host
  name: h1
  fence:
    - {agent: fence_ipmilan, params: {ip: 192.0.2.11}}
    - {agent: fence_apc, params: {ip: 192.0.2.21, plug: 1}}
- kind: Host
  name: h2
  fence:
    - {agent: fence_ipmilan, params: {ip: 192.0.2.12}}
    - {agent: fence_apc, params: {ip: 192.0.2.21, plug: 2}}
- kind: Service
  name: db
  resources: [{name: server, process: {command: [/usr/local/bin/db]}}]
