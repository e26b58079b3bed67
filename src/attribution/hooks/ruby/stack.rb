# frozen_string_literal: true

module ContainTests
  # The lines of the workspace's own code in a stack. A place is a file and a line.
  module Stack
    DEEPEST = 200
    FIRST_FOLDER = Dir.pwd
    INSTALLED = %r{/(ruby/\d[^/]*|gems/[^/]+-\d[^/]*|bundler/gems|vendor/bundle|node_modules)/}.freeze
    @own = {}

    class << self
      # The absolute path, if this is the workspace's own code.
      #: (String?) -> String?
      def own(name)
        @own.fetch(name) do
          path = ContainTests.quietly { REAL[:realpath].call(name, FIRST_FOLDER).force_encoding('UTF-8') }
          is_own = path&.start_with?("#{WORKSPACE}/") && !path.delete_prefix(WORKSPACE).b.match?(INSTALLED)
          @own[name] = (path if is_own)
        end
      end

      # The callers of the hook, innermost first. Code of others is nil.
      #: () -> Array[[String, Integer]?]
      def callers
        frames = caller_locations(1, DEEPEST).drop_while { |frame| frame.path.start_with?(FOLDER, '<internal:') }
        frames.map { |frame| place(frame.absolute_path || frame.path, frame.lineno) }
      end

      #: (Array[String]?) -> Array[[String, Integer]?]
      def in_text(backtrace)
        Array(backtrace).first(DEEPEST).map { |frame| place(*frame.scrub.match(/\A(.+?):(\d+)/)&.captures) }
      end

      #: (?String?, ?(Integer | String)?) -> [String, Integer]?
      def place(name = nil, line = nil)
        file = own(name)
        [file, line.to_i] if file
      end

      #: (Array[[String, Integer]?], String?) -> { file: String?, line: Integer? }
      def best(places, test_file)
        file, line = places.compact.find { |path, _| path == test_file } || places.compact.first
        { file: file, line: line }
      end
    end
  end
end
