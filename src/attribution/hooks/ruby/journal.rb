# frozen_string_literal: true

module ContainTests
  # Messages to the supervisor. journal.rs describes them.
  module Journal
    PATH = "#{FOLDER}/run/journal"
    APPEND = File::WRONLY | File::APPEND | File::BINARY
    WRITE = IO.instance_method(:syswrite)
    # With these, a message stays within the longest line however it is escaped.
    LONGEST_MESSAGE = 1500
    LONGEST_TEXT = 700
    @kept = nil

    class << self
      # For a runner, before its tests, which may count descriptors.
      #: () -> void
      def keep_open
        @kept = REAL[:new].call(PATH, APPEND) if @kept.nil? || @kept.closed?
      end

      #: (String, Hash[Symbol, untyped]) -> void
      def write(operation, fields)
        append(%({"op":"#{operation}","pid":#{fields[:pid] || $$}#{members(fields)}}\n))
      end

      # For the two messages of each test, which must be quick. `label` is from `members`.
      #: (String, String) -> void
      def progress(operation, label)
        append(%({"op":"#{operation}","pid":#{$$}#{label}}\n))
      end

      #: (Hash[Symbol, untyped]) -> String
      def members(fields)
        text = +''
        fields.each { |key, value| text << %(,"#{key}":#{encode(value, key)}) unless value.nil? || key == :pid }
        text
      end

      private

      #: (String) -> void
      def append(line)
        return WRITE.bind_call(@kept, line) if @kept && !@kept.closed?

        file = REAL[:new].call(PATH, APPEND)
        WRITE.bind_call(file, line)
      ensure
        file&.close
      end

      #: (untyped, Symbol) -> String
      def encode(value, key)
        case value
        when String then quoted(value, key == :message ? LONGEST_MESSAGE : LONGEST_TEXT)
        when Array then "[#{value.map { |item| encode(item, key) }.join(',')}]"
        else value.to_s
        end
      end

      #: (String, Integer) -> String
      def quoted(text, longest)
        return %("#{text}") if text.ascii_only? && text.size <= longest && text.count(%("\\\\\x00-\x1f)).zero?

        text = text[0, longest]
        is_bytes = [Encoding::BINARY, Encoding::US_ASCII].include?(text.encoding)
        text = is_bytes ? text.force_encoding('UTF-8') : text.encode('UTF-8', invalid: :replace, undef: :replace)
        %("#{text.scrub.gsub(/["\\\x00-\x1f]/) { |mark| format('\u%04x', mark.ord) }}")
      end
    end
  end
end
