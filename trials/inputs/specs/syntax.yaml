%YAML 1.2
---
- &base {kind: Config, name: a, data: &data {plain: !!str 1, "quoted": 'it''s', escaped: "\u00e9\n"}}
- <<: [*base]
  name: b
  data:
    <<: *data
    ? block
    : |+
      kept
    folded: >-
      two
      lines # and no comment
...
---
{"kind": "Host", "name": "h1", "capacity": {"cpu": 1.5}, "labels": null}
[{"kind": "Secret", "name": "s", "data": {"k": "\ud83d\ude00"}}]
