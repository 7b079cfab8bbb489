about: A primary is cut off before it hears of its first replica. Its copy still waits before it restarts.
seed: 1
hosts: {"h1":"control","h2":"control","h3":"control"}
external_store: true
specs:
  - {"crash_command":["crash"],"fence_probe":"5s","hold_for":"15s","kind":"Cluster","lease":"6s","max_parallel":1,"placement":{"policy":"spread"},"reboot_command":["reboot"],"rejoin_grace":"10s","restart_grace":"12s","retry_after":"20s"}
  - {"data":{"file":"0"},"kind":"Config","name":"settings"}
  - {"capacity":{"slots":"2"},"fence":[{"watchdog":{"device":"/dev/sim","timeout":"2s"}}],"kind":"Host","labels":{"tier":"db"},"name":"h1"}
  - {"clear_when_up":true,"kind":"Service","name":"s0","orchestrate":"no","overrides":[{"hosts":["h3"],"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"files":[{"content":{"config":"settings/file"},"path":"/etc/settings"}],"name":"server","process":{"command":["serve","{host}","1"],"env":{"PLACE":"special"},"reload_signal":"HUP"},"restarts":2,"role":"primary","timeout":{"migrate":"6s","provision":"6s","start":"6s","stop":"6s"}}]}],"replicas":2,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk","params":{"demote":"stop","of":"{service}"}},"role":"promotable","timeout":{"migrate":"6s","provision":"6s","start":"6s","stop":"6s"}},{"check":{"failures":2,"interval":"4s","timeout":"3s"},"files":[{"content":{"config":"settings/file"},"path":"/etc/settings"}],"name":"server","process":{"command":["serve","{host}","1"],"reload_signal":"HUP"},"restarts":2,"role":"primary","timeout":{"migrate":"6s","provision":"6s","start":"6s","stop":"6s"}}],"rollout":{"deadline":"5s","healthy_for":"0s"},"topology":"promotable"}
script:
  - {"at":"5s","do":{"command":{"scale":{"replicas":1,"service":"s1"}}},"when":"start"}
  - {"at":"15s","do":"cut","for":"19446ms","host":"controls","peer":"h2"}
  - {"at":"15s","do":{"command":{"scale":{"replicas":3,"service":"s0"}}},"when":"report"}
  - {"at":"23s","do":"cut","host":"actor","when":"start"}
  - {"at":"29s","do":{"command":{"scale":{"replicas":1,"service":"s0"}}},"when":"commit"}
until: "42s"
heal: true
