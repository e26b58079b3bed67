# frozen_string_literal: true

module ContainTests
  # A thread works for the test that started it, while that test lasts.
  module Threads
    #: () -> Tests::Owner?
    def self.heir
      owner = Tests.owner or return
      places = Stack.callers
      # A library's thread may be a pool's, which serves the other running tests too.
      return if owner.test.is_concurrent && (owner.test.file.nil? || places.first&.first != owner.test.file)

      file, line = Stack.best([*places, owner.place], owner.test.file).values
      Tests::Owner.new(owner.test, file && [file, line])
    end

    Watch.wrap(Thread, :initialize) { |_, thread| (owner = heir) && Tests.assign(thread, owner) }
    %i[start fork].each do |name|
      Watch.wrap(Thread.singleton_class, name) { (owner = heir) && ->(thread) { Tests.assign(thread, owner) } }
    end
  end
end
