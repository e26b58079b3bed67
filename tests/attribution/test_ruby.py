"""RSpec and minitest: the test and the line behind a finding, and counts with no reporter."""

import pytest

from attribution.marks import assert_all_but_a_tenth_are_named, assert_same_output, expected, places

HELPERS = """\
require 'net/http'; require 'open3'; require 'resolv'; require_relative '../lib/shop'
def quietly; yield; rescue SystemCallError, SocketError; end
ENV['IMPORT_TOKEN'] # => IMPORT_TOKEN None
"""
DEEDS = """\
    quietly { Net::HTTP.get(URI('http://get.example/')) } # => get.example:80 NAME
    quietly { Socket.tcp('socket.example', 81, connect_timeout: 5) } # => socket.example:81 NAME
    quietly { Shop.charge } # => shop.example:443 NAME
    UDPSocket.new.send('x', 0, '203.0.113.1', 8125) # => 203.0.113.1:8125 NAME
    Resolv::DNS.new.getresources('text.example.', Resolv::DNS::Resource::IN::TXT) # => text.example NAME
    Thread.new { quietly { TCPSocket.new('203.0.113.1', 82) } }.join # => 203.0.113.1:82 NAME
    system('curl -s system.example; true') # => system.example:80 NAME
    `curl -s ticks.example` # => ticks.example:80 NAME
    Open3.capture2('curl', '-s', 'open3.example') # => open3.example:80 NAME
    IO.popen(%w[curl -s popen.example], &:read) # => popen.example:80 NAME
    Process.wait(fork { quietly { TCPSocket.new('fork.example', 83) }; exit! }) # => fork.example:83 NAME
    raise if ENV['PAYMENTS_API_KEY'] # => PAYMENTS_API_KEY NAME
    ENV.fetch('OTHER_TOKEN', 'fake') + ENV.fetch('OTHER_TOKEN') { 'fake' }
    ENV['OTHER_TOKEN'] || 'fake'
    $go = Queue.new
    $left = Thread.new { $go.pop; quietly { TCPSocket.new('203.0.113.1', 84) } } # => 203.0.113.1:84 None
"""
RSPEC = f"""{HELPERS}
RSpec.describe 'pay' do
  before(:context) {{ quietly {{ TCPSocket.new('203.0.113.1', 85) }} }} # => 203.0.113.1:85 None
  it 'charges' do
{DEEDS.replace("NAME", "pay charges")}
  end
  it('is innocent') {{ $go << 1; $left.join }}
end
"""
MINITEST = f"""{HELPERS}
require 'minitest/autorun'
class PayTest < Minitest::Test
  i_suck_and_my_tests_are_order_dependent!
  def test_charge
{DEEDS.replace("NAME", "PayTest#test_charge")}
  end
  def test_innocent; $go << 1; $left.join; end
end
"""
RAKEFILE = "require 'rake/testtask'\nRake::TestTask.new(:default) { |task| task.pattern = 'test/*_test.rb' }\n"
SECRETS = {"IMPORT_TOKEN": "stripped-1", "OTHER_TOKEN": "stripped-2"}


@pytest.fixture(autouse=True)
def project(job):
    job.write("lib/shop.rb", "module Shop\n  def self.charge\n    TCPSocket.open('shop.example', 443)\n  end\nend\n")
    job.write("Gemfile", "gem 'rspec'\ngem 'minitest'\ngem 'rake'\n")
    job.write("Rakefile", RAKEFILE)


def check_deeds(job, command, file, source):
    path = job.write(file, source)
    run = job.contain(["sh", "-c", command], env=SECRETS)
    assert places(run) == expected(path, file), run
    assert run.report["tests"] == {"passed": 2, "failed": 0, "skipped": 0}, run
    assert "/.contain-tests/" not in run.text


@pytest.mark.every_backend
def test_each_deed_of_rspec_has_its_test_and_line(job):
    check_deeds(job, "RUBYOPT=-W0 bundle exec rspec", "spec/pay_spec.rb", RSPEC)


def test_each_deed_of_minitest_has_its_test_and_line(job):
    check_deeds(job, "bundle exec rake 2>&1", "test/pay_test.rb", MINITEST)


def test_rspec_is_counted_and_prints_the_same(job):
    job.write(
        "spec/cart_spec.rb",
        """\
        require 'socket'
        RSpec.describe 'cart' do
          it('pässes "so"') { allow(File).to receive(:new).and_raise; allow(ENV).to receive(:[]) }
          it('fails') { expect(1 + 1).to eq(3) }
          it('is refused') { TCPSocket.open('127.0.0.1', 9) }
          it('needs a setting') { ENV.fetch('ABSENT') }
          it('starts nothing') { `absent` }
          it 'is planned'
          it('is known to fail') { pending; raise }
          it { expect(Ractor.new { ENV['HOME'] && Thread.new { system('true') }.value }.take).to be true }
          it('runs a suite') { system('ruby', '-rminitest/autorun', '-e', 'describe(1) { it { 1 } }', out: File::NULL) }
          context 'retried' do
            around { |it| 2.times { it.example.display_exception = nil; it.run } }
            it('is flaky') { raise if ($tries = $tries.to_i + 1) == 1 }
          end
        end
        """,
    )
    command = ["sh", "-c", "RUBYOPT=-W:no-experimental rspec --warnings --backtrace 2>&1"]
    run, file = job.contain(command), "spec/cart_spec.rb"
    assert (run.code, run.report["tests"]) == (1, {"passed": 4, "failed": 4, "skipped": 2, "flaky": 1}), run
    failures = {"fails": 4, "is refused": 5, "needs a setting": 6, "starts nothing": 7}
    assert set(places(run, "test-failed").values()) == {(f"{file}::cart {it}", file, n) for it, n in failures.items()}
    assert_same_output(run, job.bare(command))


def test_a_spec_that_does_not_load_is_a_failure_even_in_a_pipe(job):
    job.write("spec/broken_spec.rb", "\nraise 'cannot load'\n")
    run = job.contain(["sh", "-c", "rspec | cat"])
    assert places(run, "test-failed") == {"spec/broken_spec.rb": (None, "spec/broken_spec.rb", 2)}, run


# As minitest-retry does.
RETRY = """\
Minitest.singleton_class.prepend(Module.new do
  def run_one_method(*); (result = super).passed? || result.skipped? ? result : super; end
end)
"""


def test_minitest_is_counted_and_prints_the_same(job):
    job.write(
        "test/cart_test.rb",
        """\
        require 'minitest/autorun'; require 'socket'; require_relative 'retry'
        describe 'cart' do
          it('passes') {}
          it('fails') { _(1 + 1).must_equal 3 }
          it('is refused') { Socket.tcp('127.0.0.1', 9) }
          it('is skipped') { skip }
          it('is flaky') { raise if ($tries = $tries.to_i + 1) == 1 }
        end
        """,
    )
    job.write("test/retry.rb", RETRY)
    command, file = ["sh", "-c", "ruby -w test/cart_test.rb --seed 1 2>&1"], "test/cart_test.rb"
    run = job.contain(command)
    assert (run.code, run.report["tests"]) == (1, {"passed": 2, "failed": 2, "skipped": 1, "flaky": 1}), run
    assert set(places(run, "test-failed").values()) == {
        (f"{file}::cart#test_0002_fails", file, 4),
        (f"{file}::cart#test_0003_is refused", file, 5),
    }
    assert_same_output(run, job.bare(command))


WORKERS = {
    "threads": "Minitest.parallel_executor = Minitest::Parallel::Executor.new(6)",
    "forks": "require 'active_support'; require 'active_support/testing/parallelization'\n"
    "Minitest.parallel_executor = ActiveSupport::Testing::Parallelization.new(3)",
}


@pytest.mark.parametrize("workers", WORKERS)
def test_a_thousand_connections_of_parallel_tests(job, workers):
    job.write("test/workers.rb", WORKERS[workers])
    job.write(
        "test/many_test.rb",
        """\
        require 'minitest/autorun'; require 'socket'; require_relative 'workers'
        class ManyTest < Minitest::Test
          parallelize_me!
          100.upto(199) do |n|
            define_method("test_#{n}") do
              0.upto(3) { |k| TCPSocket.new('far.example', n * 10 + k) rescue nil }
              4.upto(7) { |k| Socket.tcp('203.0.113.1', n * 10 + k) rescue nil }
              Thread.new { TCPSocket.new('203.0.113.1', n * 10 + 8) rescue nil }.join
              system('bash', '-c', ": <>/dev/tcp/203.0.113.1/#{n}9", err: File::NULL)
              flunk if n == 150
            end
          end
        end
        """,
    )
    run = job.contain(["ruby", "test/many_test.rb"])
    assert run.report["tests"] == {"passed": 99, "failed": 1, "skipped": 0}, run
    assert_all_but_a_tenth_are_named(run, 1000, lambda port: f"#test_{port // 10}")


def test_a_kept_connection_to_the_app_names_each_sender(job):
    job.write(
        "app.js",
        """\
        require('http').createServer(async (request, answer) => {
          await fetch(`http://${request.url.slice(1)}.example/`).catch(() => {});
          answer.end();
        }).listen(3000);
        """,
    )
    path = job.write(
        "spec/app_spec.rb",
        """\
        require 'net/http'
        APP = Net::HTTP.start('127.0.0.1', 3000)
        describe 'app' do
          it('pays') { APP.get('/pay') } # => pay.example:80 app pays
          it('mails') { APP.get('/mail') } # => mail.example:80 app mails
        end
        """,
    )
    run = job.contain(["rspec"], "--start", "node app.js", "--wait-for", "127.0.0.1:3000")
    assert places(run) == expected(path, "spec/app_spec.rb"), run
