kind: Host
labels:
	tier: db
---
kind: Host
labels:
  a: b
	c: d
---
kind: Host
	name: a
---
	kind: Host
	name: a
---
kind: Host
name: "open
---
kind: Host
labels: {a: b
name: a
---
kind: Host
name: a
  labels: {}
---
kind: Host
labels: *elsewhere
---
kind: Host
labels: &a {b: *a}
---
kind: Host
name: !env HOST
---
kind: Host
name: {{ host }}
---
kind: Host
<<: base
---
kind: Host
name: still read
---
```yaml
kind: Host
```
---
kind: Host
name: a
---
// hosts
[
  {"kind": "Host", "name": "a"}
]
