# frozen_string_literal: true

module ContainTests
  # Watching a method without changing what it does, or what a backtrace shows.
  module Watch
    WRAPPER = "#{FOLDER}/ruby/wrapper"
    NAME_OF = Module.instance_method(:name)
    @watchers = []
    @awaited = {}
    @definitions = TracePoint.new(:end) { |point| defined(point.self) }

    class << self
      # For a method that is written in Ruby. The block gets the TracePoint.
      #: (UnboundMethod | Method, *Symbol) { (TracePoint) -> void } -> void
      def trace(method, *events)
        TracePoint.new(*events) { |point| ContainTests.quietly { yield point } }.enable(target: method)
      end

      # For a method that is written in C, whose arguments no TracePoint shows. The block gets them and the receiver
      # before each call. If it gives a Proc, that gets the result afterwards.
      #
      # A prepended module would clash with libraries that alias the method, and `define_method` with Ractors.
      #: (Module, Symbol, ?only_if: String) { (Array[untyped], untyped) -> untyped } -> void
      def wrap(owner, name, only_if: 'true', &watcher)
        is_private = owner.private_method_defined?(name)
        return unless (is_private || owner.method_defined?(name)) && !owner.instance_method(name).source_location

        number = (@watchers << watcher).size - 1
        original = owner.instance_method(name).owner == owner ? set_aside(owner, name, number) : 'super'
        unwarned { owner.module_eval(wrapper(name, number, only_if, original), WRAPPER) }
        owner.__send__(:private, name) if is_private
      end

      #: (Integer, Array[untyped], untyped) -> untyped
      def before(number, arguments, receiver)
        ContainTests.quietly { @watchers[number].call(arguments, receiver) }
      end

      #: (untyped, untyped, Exception?) -> void
      def after(sequel, result, error)
        ContainTests.quietly do
          error.set_backtrace(unwrapped(error.backtrace)) if error&.backtrace&.any? { |it| it.start_with?(WRAPPER) }
          sequel.call(result) if sequel.is_a?(Proc)
        end
      end

      # Runs the block once, when the class has the method.
      #: (String, Symbol) { () -> void } -> void
      def once_defined(name, method, &action)
        @awaited[name] = [method, action]
        @definitions.enable unless @definitions.enabled?
        found = name.split('::').reduce(Object) do |outer, inner|
          outer.const_get(inner, false) if outer&.const_defined?(inner, false) && !outer.autoload?(inner)
        end
        defined(found) if found
      end

      private

      #: (Module) -> void
      def defined(owner)
        method, action = @awaited[name = NAME_OF.bind_call(owner)]
        return unless method && owner.method_defined?(method, false)

        @awaited.delete(name)
        ContainTests.quietly(&action)
      end

      #: (Module, Symbol, Integer) -> String
      def set_aside(owner, name, number)
        other = "contain_tests_#{number}"
        owner.alias_method(other, name)
        owner.__send__(:private, other)
        other
      end

      #: (Symbol, Integer, String, String) -> String
      def wrapper(name, number, condition, original)
        <<~RUBY
          ruby2_keywords def #{name}(*arguments, &block)
            sequel = ::ContainTests::Watch.before(#{number}, arguments, self) if #{condition}
            result = #{original}(*arguments, &block)
            has_returned = true
            result
          ensure
            ::ContainTests::Watch.after(sequel, result, has_returned ? nil : $!) if sequel || !has_returned
          end
        RUBY
      end

      # A method in C is shown at its caller's line.
      #: (Array[String]) -> Array[String]
      def unwrapped(backtrace)
        outer = ''
        in_wrapper = false
        backtrace.reverse.filter_map do |frame|
          was_in_wrapper = in_wrapper
          in_wrapper = frame.start_with?(WRAPPER)
          next outer = frame unless in_wrapper

          outer.partition(':in ').first + frame[/:in .*/] if was_in_wrapper
        end.reverse
      end

      #: () { () -> void } -> void
      def unwarned
        verbose = $VERBOSE
        $VERBOSE = nil
        yield
      ensure
        $VERBOSE = verbose
      end
    end
  end
end
