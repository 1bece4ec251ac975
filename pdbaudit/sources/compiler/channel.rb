require 'json'

# The conversation with pdbaudit. Each line that the worker reads is JSON. Each line that it writes
# is a word, a space and JSON.
module Channel
  # The code may print, or read its input. Neither must reach the conversation.
  INPUT = $stdin.dup.binmode
  OUTPUT = $stdout.dup.binmode
  $stdin.reopen(File::NULL)
  $stdout.reopen($stderr)

  def self.say(word, value)
    OUTPUT.write("#{word} ", JSON.generate(value, max_nesting: false), "\n")
    OUTPUT.flush
  end

  def self.hear
    JSON.parse((INPUT.gets or exit!(0)).force_encoding('UTF-8'), max_nesting: false)
  end

  def self.ask(word, question)
    say(word, question)
    answer = hear
    answer.fetch('rows') { raise Puppet::Error, answer['error'].tap { |reason| Failure.allow(reason) } }
  end
end
