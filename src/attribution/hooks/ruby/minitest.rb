# frozen_string_literal: true

module ContainTests
  # Follows minitest, in threads and in forked workers. A failure counts only once a reporter gets it, since a plugin
  # may try the test again.
  module ForMinitest
    @running = {}.compare_by_identity
    @failed = {}
    @last_recorded = nil

    class << self
      #: (untyped) -> void
      def start(runnable)
        file, = runnable.class.instance_method(runnable.name).source_location
        test = Tests.start("#{runnable.class.name}##{runnable.name}", file)
        @running[runnable] = test if test
      end

      # There is no result if the test was interrupted.
      #: (untyped, untyped) -> void
      def finish(runnable, result)
        test = @running.delete(runnable) or return
        outcome = result && (result.skipped? ? 'skipped' : ('passed' if result.passed?))
        is_retry = @failed.delete(test.name)
        @failed[test.name] = true unless outcome
        return test.is_over = true unless result

        Tests.finish(test, { outcome: is_retry && outcome == 'passed' ? 'flaky' : outcome })
      end

      #: (untyped) -> void
      def record(result)
        return if result.passed? || result.skipped? || result.equal?(@last_recorded) || Tests.inner_run?

        @last_recorded = result
        name = "#{result.klass}##{result.name}"
        @failed.delete(name)
        definition = Stack.place(*result.source_location)
        failure = Tests.failure(result.failure.error, definition&.first, definition)
        Journal.write('end', { test: name, test_file: definition&.first, **failure })
      end
    end

    Watch.trace(Minitest::Test.instance_method(:run), :call, :return) do |point|
      point.event == :call ? start(point.self) : finish(point.self, point.return_value)
    end
    Watch.once_defined('Minitest::CompositeReporter', :record) do
      Watch.trace(Minitest::CompositeReporter.instance_method(:record), :call) do |point|
        record(point.binding.local_variable_get(:result))
      end
      Watch.trace(Minitest.method(:run), :call, :return) do |point|
        if point.event == :call
          Tests.runner('minitest')
        elsif !point.return_value.nil?
          Tests.runner('minitest', point.return_value ? 0 : 1)
        end
      end
    end
  end
end
