about: A backup from before the first promotion knows of no primary. After a restore, no replica is promoted unasked.
seed: 3
hosts: {"h1":"witness","h2":"agent","h3":"agent"}
specs:
  - {"crash_command":["crash"],"fence_probe":"5s","hold_for":"15s","kind":"Cluster","lease":"9s","placement":{"policy":"pack","survive":"host"},"reboot_command":["reboot"],"rejoin_grace":"10s","restart_grace":"12s","retry_after":"20s"}
  - {"data":{"file":"1"},"kind":"Config","name":"settings"}
  - {"capacity":{"slots":"2"},"fence":[{"agent":"fence_sbd","timeout":"10s"},{"watchdog":{"device":"/dev/sim","timeout":"2s"}}],"kind":"Host","name":"h2"}
  - {"capacity":{"slots":"9"},"fence":[{"agent":"fence_sbd","timeout":"10s"},{"watchdog":{"device":"/dev/sim","timeout":"2s"}}],"kind":"Host","labels":{"tier":"db"},"name":"h3"}
  - {"kind":"Service","name":"s0","needs":{"slots":"2"},"ok_to_stop":["flaky"],"on_failure":"freeze","replicas":3,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"link","process":{"command":["serve","{host}","1"]},"standby":true,"timeout":{"migrate":"6s","provision":"6s","start":"6s","stop":"6s"}},{"check":{"failures":2,"interval":"4s","timeout":"3s"},"commands":{"provision":["make"]},"name":"data","ocf":{"agent":"sim:disk","params":{"demote":"stop","of":"{service}"}},"role":"promotable","timeout":{"migrate":"6s","provision":"6s","start":"6s","stop":"6s"}},{"check":{"failures":2,"interval":"4s","timeout":"3s"},"files":[{"content":{"config":"settings/file"},"path":"/etc/settings"}],"name":"server","process":{"command":["serve","{host}","1"],"reload_signal":"HUP"},"restarts":0,"role":"primary","timeout":{"migrate":"6s","provision":"6s","start":"6s","stop":"6s"}}],"rollout":{"batch":2,"canary":0,"deadline":"5s","healthy_for":"1s"},"topology":"promotable"}
script:
  - {"at":"1188ms","do":"power_off","host":"actor","when":"report"}
  - {"at":"14s","do":"power_off","for":"6112ms","host":"actor","when":"orders"}
  - {"at":"0s","do":"backup"}
  - {"at":"21s","do":"restore","host":"h1"}
until: "27974ms"
heal: true
