# When a zone loses power, so do its BMCs and its PDU, and nothing can prove that its hosts are off.
- kind: Host
  name: h1
  location: {zone: z1}
  fence:
    - {agent: fence_ipmilan, params: {ip: 192.0.2.11}}
    - {agent: fence_apc, params: {ip: 192.0.2.21, plug: 1}, location: {zone: z1}}
  status: {role: control}
- kind: Host
  name: h2
  location: {zone: z2}
  fence:
    - {agent: fence_ipmilan, params: {ip: 192.0.2.12}}
    - {agent: fence_apc, params: {ip: 192.0.2.22, plug: 1}, location: {zone: z2}}
  status: {role: control}
- kind: Host
  name: h3
  location: {zone: z3}
  fence:
    - {agent: fence_ipmilan, params: {ip: 192.0.2.13}}
    - {agent: fence_apc, params: {ip: 192.0.2.23, plug: 1}, location: {zone: z3}}
  status: {role: control}
- kind: Service
  name: db
  survive: [zone]
  resources: [{name: server, process: {command: [/usr/local/bin/db]}}]
