# Prometheus alert rules for `odsbus metrics`. List this file under `rule_files`.
# The first rule expects the scrape job to be called odsbus.
groups:
  - name: odsbus
    rules:
      - alert: OdsbusNotScraped
        expr: up{job="odsbus"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Nothing is known of the bus on {{ $labels.instance }}"
          action: "Check that the host is up, and that `odsbus metrics` runs there."

      - alert: OdsbusDaemonDown
        expr: odsbus_up == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The daemon on {{ $labels.instance }} does not answer, or takes no client"
          action: "Run `odsbus doctor` there."

      - alert: OdsbusUnhealthy
        expr: odsbus_healthy == 0 and odsbus_up == 1 and odsbus_hosts_missing == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The network, a route, the ledger or the disk has failed on {{ $labels.instance }}"
          action: "Run `odsbus doctor` there."

      - alert: OdsbusHostMissing
        expr: odsbus_hosts_missing > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not hear {{ $value }} of the hosts that it expects"
          action: "Run `odsbus doctor` there."

      - alert: OdsbusDataLost
        # A restart resets the count, which may then come out the same as before.
        expr: increase(odsbus_gaps_total[5m]) > 0 or increase(odsbus_unrepaired_losses_total[5m]) > 0 or (odsbus_gaps_total > 0 and odsbus_uptime_seconds < 300)
        labels: {severity: warning}
        annotations:
          summary: "Subscribers on {{ $labels.instance }} have had a gap"
          action: "Run `odsbus top`, and see the daemon's log there."

      - alert: OdsbusDuplicateHostName
        expr: odsbus_troubles{topic="host.duplicate"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} hears several hosts with one name"
          action: "Run `odsbus status` there, and give each daemon a name of its own."

      - alert: OdsbusReloadFailed
        expr: odsbus_troubles{topic="config.failed"} > 0 or odsbus_troubles{topic="key.failed"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The daemon on {{ $labels.instance }} still uses its old rules or keys"
          action: "Run `odsbus status` there, correct the file, and reload."

      - alert: OdsbusPacketLoss
        expr: odsbus_troubles{topic="loss.high"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps losing packets"
          action: "Run `odsbus doctor`, which names the link."

      - alert: OdsbusLanFault
        expr: max by (host, lan) (odsbus_lan_fault) > 0
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "LAN {{ $labels.lan }} has a fault at {{ $labels.host }}, so there is no spare"
          action: "Run `odsbus doctor`."

      - alert: OdsbusCertificateExpiring
        expr: odsbus_certificate_expiry_timestamp_seconds - time() < 45 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }}, or of its authority, is due for renewal"
          action: "Issue a new identity file, and send the daemon SIGHUP."

      - alert: OdsbusClientBehind
        expr: odsbus_client_lag_seconds and odsbus_client_lagging > 0
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.client "A client" }} on {{ $labels.instance }} is {{ $value }} s behind'
          action: "Run `odsbus top`."

      - alert: OdsbusClientSlow
        expr: odsbus_client_slow > 0 unless odsbus_client_lagging > 0
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.client "A client" }} on {{ $labels.instance }} does not keep up'
          action: "Run `odsbus top`."

      - alert: OdsbusListenerBehind
        expr: odsbus_listener_oldest_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: "The certified listener {{ $labels.listener }} is away or stuck"
          action: "Run `odsbus ledger` on {{ $labels.instance }}."

      - alert: OdsbusLedgerFilling
        expr: odsbus_ledger_bytes > 0.8 * odsbus_ledger_limit_bytes
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will soon refuse certified messages"
          action: "Run `odsbus ledger` there."

      - alert: OdsbusLedgerDown
        expr: odsbus_ledger_up == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The ledger's disk on {{ $labels.instance }} hangs, or has failed"
          action: "Run `odsbus status` there."

      - alert: OdsbusDiskLow
        expr: odsbus_troubles{topic="disk.low"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The state folder's disk on {{ $labels.instance }} is nearly full"
          action: "Free space on that disk."

      - alert: OdsbusDiskFilling
        expr: predict_linear(odsbus_state_disk_free_bytes[6h], 24 * 3600) < 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The state folder's disk on {{ $labels.instance }} will be full within a day"
          action: "Find what fills it: `du -x`, and `odsbus ledger`."

      - alert: OdsbusOpenFilesLow
        expr: odsbus_open_files > 0.8 * odsbus_open_files_limit
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The daemon on {{ $labels.instance }} will soon take no new client"
          action: "Raise LimitNOFILE in its unit. `odsbus status` lists its clients."

      - alert: OdsbusTroubleLasts
        expr: odsbus_troubles > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }} has lasted an hour on {{ $labels.instance }}"
          action: "Run `odsbus doctor` there."
