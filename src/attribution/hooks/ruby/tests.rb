# frozen_string_literal: true

module ContainTests
  # The tests that are running, and which of them a thread works for. Running at the time is never proof enough.
  module Tests
    # `unset` has the variables that it removed on purpose, and `encoded` its label as JSON.
    Test = Struct.new(:name, :file, :pid, :is_concurrent, :is_over, :unset, :encoded) do
      #: () -> Hash[Symbol, untyped]
      def label
        { test: name, test_file: file }
      end
    end
    # `place` is the line that started the thread.
    Owner = Struct.new(:test, :place)
    MOST_ANCESTORS = 32
    @is_inner = nil
    @marked = nil

    class << self
      #: (?Thread) -> Owner?
      def owner(thread = Thread.current)
        found = thread.instance_variable_get(:@contain_tests) if thread.instance_variable_defined?(:@contain_tests)
        found unless found.nil? || found.test.is_over
      end

      #: (Thread, Owner) -> void
      def assign(thread, owner)
        thread.instance_variable_set(:@contain_tests, owner)
      end

      # A forked child cannot tell when its test ends. The supervisor can, and knows who started the child.
      #: (?Array[[String, Integer]?]) -> Hash[Symbol, untyped]
      def origin(places = Stack.callers)
        test, place = owner&.to_a
        where = Stack.best([*places, place], test&.file)
        test&.pid == $$ ? { **test.label, **where, is_concurrent: test.is_concurrent } : where
      end

      # Whether a test started this run. Its tests are then part of that one.
      #: () -> bool
      def inner_run?
        @is_inner = ContainTests.quietly { testing_ancestor? } || false if @is_inner.nil?
        @is_inner || !owner.nil?
      end

      # Says that a runner began or, with a status, ended.
      #: (String, ?Integer?) -> void
      def runner(name, status = nil)
        return if inner_run?

        Journal.keep_open
        Journal.write('runner', name: name, status: status)
        # Another runner in this Ruby may have tests that no hook sees.
        Journal.write('uses', path: '/ruby') unless status
      end

      #: (String, String?) -> Test?
      def start(name, file)
        return if inner_run?

        test = Test.new(name, Stack.own(file), $$, Thread.current != Thread.main, false, [])
        assign(Thread.current, Owner.new(test))
        Journal.progress('start', test.encoded = Journal.members(test.label))
        test
      end

      # With no outcome, the test is not counted.
      #: (Test, Hash[Symbol, untyped]) -> void
      def finish(test, result)
        test.is_over = true
        return unless test.pid == $$

        outcome = result[:outcome]
        details = result.size == 1 && outcome ? %(,"outcome":"#{outcome}") : Journal.members(result)
        Journal.progress(outcome ? 'end' : 'stop', test.encoded + details)
      end

      #: (Exception, String?, ?[String, Integer]?) -> Hash[Symbol, untyped]
      def failure(error, test_file, definition = nil)
        places = [*Stack.in_text(error.backtrace), definition]
        message = error.message.to_s.scrub.gsub(/\e\[[\d;]*m/, '')
        { outcome: 'failed', message: message, **Stack.best(places, test_file) }
      end

      # Tells the hooks in the processes that this one is about to start that a test started them.
      #: () -> void
      def mark_as_testing
        return if @marked == $$ || !owner

        markers_and_parent(@marked = $$).first.each { |marker| REAL[:new].call(marker, 'a').close }
      end

      private

      # The hooks of Python and Node each have a marker.
      #: (Integer) -> [Array[String], Integer]
      def markers_and_parent(pid)
        facts = REAL[:binread].call("/proc/#{pid}/stat").rpartition(')').last.split
        [["#{FOLDER}/run/testing-#{pid}-#{facts[19]}", "#{FOLDER}/run/node-testing-#{pid}"], facts[1].to_i]
      end

      #: () -> bool
      def testing_ancestor?
        _, pid = markers_and_parent($$)
        MOST_ANCESTORS.times.any? do
          markers, pid = markers_and_parent(pid)
          markers.any?(&REAL[:exist?])
        end
      end
    end
  end
end
