# frozen_string_literal: true

module ContainTests
  # Follows RSpec.
  module ForRSpec
    OUTCOMES = { passed: 'passed', pending: 'skipped' }.freeze
    @example = @test = @has_failed = nil

    class << self
      #: (untyped) -> void
      def start(example)
        name = example.full_description
        # An example with no description gets one only as it runs.
        name = "#{name.rstrip} #{example.description}" if example.metadata[:description].empty?
        # A shared example is written in another file than the one that runs it.
        test = Tests.start(name, example.example_group.parent_groups.last.metadata[:absolute_file_path]) or return
        @example = example
        @test = test
        @has_failed = false
      end

      # An error that has gone by the end was retried.
      #: (untyped) -> void
      def error_in(example)
        @has_failed = true if example.equal?(@example)
      end

      #: (untyped) -> void
      def finish(example)
        return unless example.equal?(@example)

        @example = nil
        Tests.finish(@test, ContainTests.quietly { result_of(example) } || { outcome: 'failed' })
      end

      # An example that exits or throws never finishes.
      #: (untyped) -> void
      def leave(example)
        @test.is_over = true if example.equal?(@example)
      end

      # As when a file does not load, or a hook of the whole suite fails.
      #: (Exception) -> void
      def error_outside(error)
        return if Tests.inner_run?

        result = Tests.failure(error, nil, Stack.in_text([error.message]).first)
        Journal.write('end', { **result, test_file: result[:file] })
      end

      private

      #: (untyped) -> Hash[Symbol, untyped]
      def result_of(example)
        outcome = OUTCOMES[example.execution_result.status]
        return {} if RSpec.configuration.dry_run?
        return { outcome: @has_failed && outcome == 'passed' ? 'flaky' : outcome } if outcome

        error = example.exception
        error = error.all_exceptions.first while error.respond_to?(:all_exceptions)
        Tests.failure(error, @test.file, Stack.place(*example.metadata.values_at(:absolute_file_path, :line_number)))
      end
    end

    Watch.trace(RSpec::Core::Runner.instance_method(:run_specs), :call, :return) do |point|
      if point.event == :call
        Tests.runner('rspec') unless RSpec.configuration.dry_run?
      elsif point.return_value.is_a?(Integer) && !RSpec.configuration.dry_run?
        Tests.runner('rspec', point.return_value)
      end
    end
    Watch.once_defined('RSpec::Core::Example', :run) do
      kind = RSpec::Core::Example
      Watch.trace(kind.instance_method(:start), :call) { |point| start(point.self) }
      Watch.trace(kind.instance_method(:set_exception), :call) { |point| error_in(point.self) }
      Watch.trace(kind.instance_method(:finish), :return) { |point| finish(point.self) }
      Watch.trace(kind.instance_method(:run), :return) { |point| leave(point.self) }
    end
    Watch.once_defined('RSpec::Core::Reporter', :notify_non_example_exception) do
      Watch.trace(RSpec::Core::Reporter.instance_method(:notify_non_example_exception), :call) do |point|
        error_outside(point.binding.local_variable_get(:exception))
      end
    end
  end
end
