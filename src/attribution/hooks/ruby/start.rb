# frozen_string_literal: true

# Loads the hook of contain-tests. Any Ruby can parse this file.
begin
  is_known = RUBY_ENGINE == 'ruby' && UnboundMethod.method_defined?(:bind_call)
  load '/.contain-tests/ruby/main.rb' if is_known && !defined?(ContainTests)
rescue StandardError, ScriptError
  # The tests run just the same without the hook.
end
