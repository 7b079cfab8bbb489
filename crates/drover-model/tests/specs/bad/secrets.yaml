kind: Secret
name: a
data: {one: [hunter2], two:hunter2, three hunter2: x}
hunter2: x
---
kind: Secret
name: b
data: hunter2
---
kind: Secret
name: c
  hunter2
data:
  empty: #hunter2
---
kind: Secret
  hunter2
name: d
---
kind: Secret
data: {key: "hunter2}
---
kind: Secret
data: {key: *hunter2}
---
kind: Secret
data: {key: !hunter2 }
---
{kind: Scret, name: e, dta: {key: hunter2}}
---
{name: f, data: {key: hunter2}}
---
[{"kind": "Host"}, {"kind": "Secret", "name": "g", "data": {"key": "hunter2"}}]
---
kind: Host
name: h
kind: Secret
data: {key: hunter2}
