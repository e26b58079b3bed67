# frozen_string_literal: true

module ContainTests
  # Says which line started each child process.
  module Children
    @spawns = 0

    class << self
      # Gives what to call with the child's pid, or with nil if that is not known.
      #: () -> Proc
      def announce
        claim = { pid: $$, id: @spawns += 1 }
        Tests.mark_as_testing
        thread = Thread.current.native_thread_id if Thread.method_defined?(:native_thread_id)
        Journal.write('spawn', { **claim, last_pid: last_pid, thread: thread, **Tests.origin })
        ->(child) { Journal.write('spawned', { **claim, **(child ? { child: child } : { last_pid: last_pid }) }) }
      end

      # For a call that waits for its child, or gives a pipe to it.
      #: () -> Proc
      def announce_waited
        earlier = $?
        spawned = announce
        ->(result) { spawned.call($?.equal?(earlier) ? pid_behind(result) : $?&.pid) }
      end

      private

      #: (untyped) -> Integer?
      def pid_behind(result)
        result.pid if result.is_a?(IO) && !result.closed?
      end

      #: () -> Integer?
      def last_pid
        ContainTests.quietly { REAL[:binread].call('/proc/loadavg').split.last.to_i }
      end
    end

    [Kernel, Kernel.singleton_class].each do |owner|
      %i[system `].each { |name| Watch.wrap(owner, name) { announce_waited } }
      Watch.wrap(owner, :spawn) { announce }
    end
    Watch.wrap(Process.singleton_class, :spawn) { announce }
    Watch.wrap(IO.singleton_class, :popen) { announce_waited }
    # A runner's own workers have nothing to inherit. Both sides of a fork return, and either may be first.
    Watch.wrap(Process.singleton_class, :_fork) do
      spawned = Tests.owner && announce
      spawned && ->(child) { spawned.call(child&.zero? ? $$ : child) }
    end
  end
end
