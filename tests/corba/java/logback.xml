<!-- JacORB logs through logback, whose default is to print everything on standard output. -->
<configuration>
  <statusListener class="ch.qos.logback.core.status.NopStatusListener"/>
  <root level="OFF"/>
</configuration>
