# frozen_string_literal: true

# Tells the supervisor which test does what. It requires no library, since that would choose a version before Bundler.
module ContainTests
  FOLDER = '/.contain-tests'
  WORKSPACE, *SECRETS = File.read("#{FOLDER}/ruby/settings", encoding: 'UTF-8').split("\0").each(&:freeze)
  SECRETS.freeze
  # Tests replace and spy on the methods of these classes.
  REAL = %i[new realpath binread exist?].to_h { |name| [name, File.method(name)] }.freeze
  UNINTERRUPTED = { Object => :never }.freeze

  # A timeout waits until the block is over, or it would be swallowed here.
  #: [T] () { () -> T } -> T?
  def self.quietly
    Thread.handle_interrupt(UNINTERRUPTED) do
      yield
    rescue StandardError, ScriptError
      nil
    end
  end

  #: (String) -> void
  def self.load_part(name)
    quietly { load "#{FOLDER}/ruby/#{name}.rb" }
  end

  %w[journal watch stack tests threads children].each { |name| load_part(name) }
  load_part('variables') unless SECRETS.empty?
  quietly do
    Watch.once_defined('Socket', :connect_nonblock) { load_part('network') }
    Watch.once_defined('RSpec::Core::Runner', :run_specs) { load_part('rspec') }
    Watch.once_defined('Minitest::Test', :run) { load_part('minitest') }
  end
end
