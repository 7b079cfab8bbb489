<!-- The service of ../postgres.yaml, as Pacemaker would hold it. -->
<cib validate-with="pacemaker-3.9" epoch="7" num_updates="0" admin_epoch="0">
  <configuration>
    <crm_config/>
    <nodes>
      <node id="1" uname="h1"/>
      <node id="2" uname="h2"/>
      <node id="3" uname="h3"/>
    </nodes>
    <resources>
      <group id="db">
        <primitive id="data" class="ocf" provider="heartbeat" type="Filesystem">
          <instance_attributes id="data-params">
            <nvpair id="data-device" name="device" value="/dev/disk/by-id/wwn-0x5000c500a1b2c3d4"/>
            <nvpair id="data-directory" name="directory" value="/srv/db"/>
            <nvpair id="data-fstype" name="fstype" value="ext4"/>
          </instance_attributes>
          <operations><op id="data-monitor" name="monitor" interval="20s"/></operations>
        </primitive>
        <primitive id="postgres" class="ocf" provider="heartbeat" type="pgsql">
          <instance_attributes id="postgres-params">
            <nvpair id="postgres-pgctl" name="pgctl" value="/usr/lib/postgresql/15/bin/pg_ctl"/>
            <nvpair id="postgres-pgdata" name="pgdata" value="/srv/db/data"/>
            <nvpair id="postgres-socketdir" name="socketdir" value="/run/postgresql"/>
            <nvpair id="postgres-logfile" name="logfile" value="/var/log/postgresql/db.log"/>
          </instance_attributes>
          <operations>
            <op id="postgres-monitor" name="monitor" interval="10s" timeout="30s"/>
            <op id="postgres-start" name="start" interval="0" timeout="2min"/>
          </operations>
        </primitive>
        <primitive id="address" class="ocf" provider="heartbeat" type="IPaddr2">
          <instance_attributes id="address-params">
            <nvpair id="address-ip" name="ip" value="192.0.2.50"/>
            <nvpair id="address-netmask" name="cidr_netmask" value="24"/>
          </instance_attributes>
          <operations><op id="address-monitor" name="monitor" interval="20s"/></operations>
        </primitive>
      </group>
    </resources>
    <constraints>
      <rsc_location id="db-prefers-h1" rsc="db" node="h1" score="50"/>
    </constraints>
    <rsc_defaults>
      <meta_attributes id="defaults">
        <nvpair id="stickiness" name="resource-stickiness" value="100"/>
      </meta_attributes>
    </rsc_defaults>
  </configuration>
  <status/>
</cib>
