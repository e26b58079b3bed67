# frozen_string_literal: true

module ContainTests
  # Notices when the workspace's own code reads a stripped secret.
  module Variables
    IS_SECRET = '::ContainTests::SECRETS.include?(arguments[0])'
    IS_SET = ENV.method(:key?)
    # For one secret in one test. It bounds the cost of a read in a loop.
    MOST_LOOKS = 16
    @looks = {}

    #: (String) -> void
    def self.read(name)
      test = Tests.owner&.test
      return if IS_SET.call(name) || test&.unset&.include?(name)

      last, looks = @looks[name]
      @looks[name] = [test, looks = looks && last.equal?(test) ? looks + 1 : 1]
      places = looks > MOST_LOOKS ? [] : Stack.callers
      Journal.write('env', { name: name, reader: places.first, **Tests.origin(places) }) if places.first
    end

    # A test of what happens without the variable does not want its value.
    #: (String) -> void
    def self.unset(name)
      Tests.owner&.test&.unset&.push(name)
    end

    environment = ENV.singleton_class
    %i[[] key? has_key? include?].each do |name|
      Watch.wrap(environment, name, only_if: IS_SECRET) { |(key)| read(key) }
    end
    Watch.wrap(environment, :fetch, only_if: "#{IS_SECRET} && arguments[1].nil? && !block") { |(key)| read(key) }
    Watch.wrap(environment, :delete, only_if: IS_SECRET) { |(key)| unset(key) }
    Watch.wrap(environment, :[]=, only_if: "#{IS_SECRET} && arguments[1].nil?") { |(key)| unset(key) }
  end
end
