if vim.g.loaded_fim_lsp then return end
vim.g.loaded_fim_lsp = true

if vim.fn.has('nvim-0.10') == 0 then
  vim.notify('fim-lsp needs Neovim 0.10 or newer.', vim.log.levels.WARN)
  return
end

-- Without arguments, setup() keeps the options of an earlier call.
require('fim-lsp').setup()
