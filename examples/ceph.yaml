# A Ceph cluster with an S3 endpoint, in cephadm's own format. See docs/ceph.md.
service_type: mon
placement:
  count: 3
---
service_type: mgr
placement:
  count: 2
---
service_type: osd
service_id: default
placement:
  host_pattern: "*"
spec:
  data_devices:
    size: "4G"
---
service_type: mds
service_id: home
placement:
  count: 1
---
service_type: rgw
service_id: s3
placement:
  count: 2
spec:
  rgw_frontend_port: 8000
---
service_type: ingress
service_id: rgw.s3
placement:
  count: 2
spec:
  backend_service: rgw.s3
  virtual_ip: 192.0.2.80/24
  frontend_port: 80
  monitor_port: 1967
