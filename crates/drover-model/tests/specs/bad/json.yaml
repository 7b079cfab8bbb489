{"kind": "Host", "name": "a", "name": "b"}
{"kind": "Host" "name": "c"}
{"kind": "Host", "name": "d"
{"kind": "Host", "name": "é", "lables": {}}
---
[
  {"kind": "Service", "name": "a", "after": [null]},
  7,
  {"kind": "Service", "name": "\ud800"}
]
---
[
  {"kind": "Host", "name": "e"}
  {"kind": "Host", "name": "f"}
]
