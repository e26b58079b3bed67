# shellcheck shell=sh disable=SC2154 # the line before this one names the real program
# Starts Java with the agent of contain-tests. Any variable that could load it would make Java print a line.
case " ${JAVA_TOOL_OPTIONS-} ${JDK_JAVA_OPTIONS-} ${_JAVA_OPTIONS-} $* " in
  # It has the agent already, or with it would refuse to start or to use its archive of classes.
  *-javaagent:/.contain-tests/* | *--limit-modules* | *-Djava.system.class.loader=*) ;;
  *-Xshare:[od][nu]* | *-XX:SharedArchiveFile* | *-XX:ArchiveClassesAtExit* | *-XX:AOT*) ;;
  # Gradle runs no test in a process of its own code.
  *-Dorg.gradle.appname=* | *org.gradle.launcher.*) ;;
  *) exec "$contain_tests_java" -javaagent:/.contain-tests/java/agent.jar "$@" ;;
esac
exec "$contain_tests_java" "$@"
